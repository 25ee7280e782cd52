"""What every part of the engine uses: timers, threads, actions and quota."""
