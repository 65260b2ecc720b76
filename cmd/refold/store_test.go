package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host/msp/client"
)

// storeUser runs commands whose REFOLD_STORE is url, and fails the test if one shows the password.
type storeUser struct {
	*testing.T
	home, url string
}

func (u storeUser) run(wantCode int, stdin string, args ...string) (stdout, stderr string) {
	u.Helper()
	var out, errOut strings.Builder
	cmd := refold(u.T, u.home, args...)
	cmd.Env = append(cmd.Env, "REFOLD_STORE="+u.url)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &out, &errOut
	if code := exitCode(cmd.Run()); code != wantCode || strings.Contains(out.String()+errOut.String(), pgtest.Password) {
		u.Fatalf("refold %v exited %d, want %d and no password:\n%s%s", args, code, wantCode, &out, &errOut)
	}
	return out.String(), errOut.String()
}

// prints runs a command that must succeed and print a match of pattern, and returns all that it printed.
func (u storeUser) prints(pattern string, args ...string) string {
	u.Helper()
	stdout, _ := u.run(0, "", args...)
	if !regexp.MustCompile(pattern).MatchString(stdout) {
		u.Fatalf("refold %v printed no %q:\n%s", args, pattern, stdout)
	}
	return stdout
}

func (u storeUser) sessionOf(args ...string) string {
	u.Helper()
	var result struct{ SessionID string }
	must(0, json.Unmarshal([]byte(u.prints("sessionId", append(args, "--json")...)), &result))
	return result.SessionID
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	cluster := pgtest.Start(t)
	newUser := func(t *testing.T) storeUser {
		return storeUser{t, shortHome(t), must(cluster.NewDatabase(t.Context()))}
	}
	t.Run("EveryCommandWorks", func(t *testing.T) { testEveryCommand(newUser(t)) })
	t.Run("AFaultNamesItsCause", func(t *testing.T) { testStoreFaults(newUser(t)) })
	t.Run("AnotherSchemaIsAnotherStore", func(t *testing.T) { testStoreSchema(newUser(t)) })
	t.Run("OnlyAServerMigrates", func(t *testing.T) { testMigration(newUser(t)) })
	t.Run("AServerRidesOutARestart", func(t *testing.T) { testRestart(newUser(t), cluster) })
}

func testEveryCommand(u storeUser) {
	u.prints("one", "run", "--label", "tenant=north", "one")
	session := u.sessionOf("ls", "--label", "tenant=north", "--grep", "ONE")
	u.prints("two", "run", "--session", session, "two")
	u.prints(`^$`, "ls", "--json", "--label", "tenant=south")
	u.prints(`(?s)one.*two`, "show", session[:13])
	u.prints(session[:8]+"|turn", "events", session)

	onDisk := storeUser{u.T, shortHome(u.T), ""}
	exported := u.prints(session, "export", session)
	onDisk.run(0, exported, "import", "-")
	u.run(1, exported, "import", "-")
	u.prints("", "rm", "--yes", session)
	u.run(1, "", "show", session)
	u.run(0, onDisk.prints(session, "export", session), "import", "-")
	if back := u.prints(session, "export", session); back != exported {
		u.Errorf("the session changed on its way through the disk:\n%s", back)
	}

	fork := u.sessionOf("fork", session)
	u.run(0, "", "compact", fork)
	u.prints("three", "run", "--session", fork, "three")
	u.run(0, "", "prune", "--yes", "--keep-turns", "1", fork)
	u.prints("four", "run", "--session", fork, "four")
	if shown := u.prints(`(?s)three.*four`, "show", u.sessionOf("fork", fork)); strings.Contains(shown, "\ntwo") {
		u.Errorf("a pruned turn is shown:\n%s", shown)
	}
	u.prints("no event was lost", "repair", session)
	u.prints(`(?s)(ok.*){4}`, "verify")
	if files := must(os.ReadDir(u.home)); len(files) > 0 {
		u.Errorf("the commands wrote %v", files)
	}
}

func testStoreSchema(u storeUser) {
	u.prints("one", "run", "--store-schema", "agents", "one")
	u.prints("ok", "verify", "--store-schema", "agents")
	onDisk := storeUser{u.T, u.home, ""}
	for _, args := range [][]string{{"verify"}, {"rm", "--older-than", "1h", "--yes"}} {
		if _, stderr := u.run(exitFailure, "", args...); !strings.Contains(stderr, "no store in the schema refold") {
			u.Errorf("refold %v said %q", args, stderr)
		}
		if _, stderr := onDisk.run(exitFailure, "", args...); !strings.Contains(stderr, "does not exist") {
			u.Errorf("on disk, refold %v said %q", args, stderr)
		}
	}
	onDisk.run(exitUsage, "", "ls", "--store-schema", "agents")
}

func testMigration(u storeUser) {
	conn := must(pgx.Connect(u.Context(), u.url))
	defer conn.Close(u.Context())
	must(conn.Exec(u.Context(), `CREATE SCHEMA refold; CREATE TABLE refold.schema_version (version integer PRIMARY KEY);
		INSERT INTO refold.schema_version VALUES (1);`+string(must(os.ReadFile("../../eventlog/postgres/migrations/001_sessions.sql")))))
	u.run(0, "", "ls")
	u.run(0, "", "verify")
	if _, stderr := u.run(exitFailure, "", "run", "one"); !strings.Contains(stderr, "has an older schema") {
		u.Errorf("a write to schema 1 said %q", stderr)
	}
	u.run(0, "", "serve")
	u.prints("one", "run", "one")
}

func testStoreFaults(u storeUser) {
	closed := must(pgtest.NewProxy(""))
	must(0, closed.Close())
	for _, c := range []struct {
		url  string
		args []string
		code int
		want string
	}{
		{u.url, []string{"ls", "--data-dir", "data"}, exitUsage, "--store and --data-dir"},
		{u.url, []string{"ls", "--lease-timeout", "1ms"}, exitConfig, "lease timeout"},
		{u.url, []string{"ls", "--lease-timeout", "0"}, exitConfig, "lease-timeout"},
		{"mysql" + u.url, []string{"ls"}, exitConfig, "URL is not valid"},
		{pgtest.URL(closed.Addr(), "postgres"), []string{"ls"}, exitFailure, "is unreachable"},
		{pgtest.URL(closed.Addr(), "postgres"), []string{"serve"}, exitFailure, "is unreachable"},
		{u.url + "&default_transaction_read_only=on", []string{"serve"}, exitConfig, "is read-only"},
		{u.url + "&default_transaction_read_only=on", []string{"run", "hello"}, exitFailure, "is read-only"},
		{strings.Replace(u.url, pgtest.Password, pgtest.Password+"x", 1), []string{"serve"}, exitConfig, "denies access"},
	} {
		u.url = c.url
		if _, stderr := u.run(c.code, "", c.args...); !strings.Contains(stderr, c.want) {
			u.Errorf("refold %v said %q, want %q", c.args, stderr, c.want)
		}
	}
}

func testRestart(u storeUser, cluster *pgtest.Cluster) {
	ctx := u.Context()
	cmd := refold(u.T, u.home, "serve", "--listen", "unix:s", "--store", u.url, "--lease-timeout", "1m")
	start(u.T, cmd, cmd.StderrPipe).until("listening")
	c := must(client.Dial(ctx, filepath.Join(u.home, "s"), client.Options{}))
	defer c.Close(ctx)
	s := must(c.Start(ctx, client.NewCommandID()))
	must(s.Await(ctx, must(s.Send(ctx, client.NewCommandID(), "before"))))
	if _, stderr := u.run(exitLeased, "", "rm", "--yes", s.ID()); !strings.Contains(stderr, "in use") {
		u.Errorf("rm said %q", stderr)
	}

	cluster.Crash()
	restarted := make(chan error, 1)
	go func() { restarted <- cluster.Start(ctx) }()
	must(s.Await(ctx, must(s.Send(ctx, client.NewCommandID(), "after"))))
	must(0, <-restarted)
	u.prints(`(?s)before.*after`, "show", s.ID())
}
