"""What Linux tells of a process in /proc, without stopping it or opening any of its pipes and sockets."""
