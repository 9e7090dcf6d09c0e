"""What each lowered operation does to a frame of trackers. Importing a module here fills `HANDLERS`."""
