"""`detops tune`: MetaSchedule searches each variant's knobs, timing the real kernel on realistic inputs."""
