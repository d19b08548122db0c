"""What every other package uses: errors, limits, times, Arrow, numba, files and workers."""
