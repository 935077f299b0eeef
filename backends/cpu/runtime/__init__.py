"""What surrounds the kernels in a process: the native entry, the thread pool, and the memory that they hold."""
