// Package pgsoak runs three host processes of one pool on a real PostgreSQL with a
// synchronous standby, and breaks all of them at random while clients run turns.
// It then checks the logs against what the clients were told and what the tools did.
// The same hosts can share a data directory instead.
//
//	go test ./bench/pgsoak -v -faults 500 -timeout 30m
package pgsoak
