// Package bench holds the workloads that measure Refold. Its own benchmarks run
// them on the engine alone; the program in peers runs them beside other stores
// and prints the table in docs/performance.md.
//
// The workloads that read a process's memory need Linux.
package bench
