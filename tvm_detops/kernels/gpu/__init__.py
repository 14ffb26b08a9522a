"""Plans on a GPU: a few launches, with counts kept on the device. These stages are correct and not yet fast."""
