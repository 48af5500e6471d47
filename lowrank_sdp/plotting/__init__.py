"""One function per figure, taking and returning Axes."""
