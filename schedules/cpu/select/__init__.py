"""select: finds the candidates whose scores pass. There is a scan for each way that scores lie in memory."""
