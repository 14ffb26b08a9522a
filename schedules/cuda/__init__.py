"""Plans on a GPU: a few launches whose sizes follow from shapes alone, with every count kept on the device."""
