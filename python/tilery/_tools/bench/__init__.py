"""Workloads for `tilery bench`, and how they are measured. docs/performance.md gives the method."""
