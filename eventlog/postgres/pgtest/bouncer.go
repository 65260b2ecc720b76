package pgtest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// Round robin makes consecutive transactions of one client meet different
// server connections, so that anything which relies on a session's state fails.
const bouncerConfig = `[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
`

// StartBouncer runs PgBouncer in transaction mode in front of the cluster until the test ends, and returns its address.
func (c *Cluster) StartBouncer(t testing.TB) string {
	t.Helper()
	addr, err := freeAddr()
	Require(t, err)
	dir, err := serverDir(os.TempDir())
	Require(t, err)
	t.Cleanup(func() { Require(t, os.RemoveAll(dir)) })

	serverHost, serverPort, _ := net.SplitHostPort(c.addr)
	host, port, _ := net.SplitHostPort(addr)
	Require(t, os.WriteFile(filepath.Join(dir, "pgbouncer.ini"), fmt.Appendf(nil, bouncerConfig, serverHost, serverPort, host, port), 0o644))
	Require(t, os.WriteFile(filepath.Join(dir, "users.txt"), fmt.Appendf(nil, "%q %q\n", User, Password), 0o644))
	bouncer, err := serve(t.Context(), dir, URL(addr, "postgres"), syscall.SIGQUIT, "pgbouncer", "pgbouncer.ini")
	Require(t, err)
	t.Cleanup(bouncer.stop)
	return addr
}
