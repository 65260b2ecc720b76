package mcp_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/refold/refold/host/runner/agent/mcp"
)

func realTempDir(t *testing.T) string { return must(filepath.EvalSymlinks(t.TempDir())) }

func TestWhereAServerRuns(t *testing.T) {
	workspace, other := realTempDir(t), realTempDir(t)
	equal(t, os.Mkdir(filepath.Join(workspace, "sub"), 0o700), nil)
	t.Chdir(other)
	for _, c := range []struct{ workspace, dir, want string }{
		{workspace, "", workspace},
		{"", "", other},
		{workspace, ".", other},
		{workspace, "${workspaceFolder}/sub", filepath.Join(workspace, "sub")},
		{filepath.Join(workspace, "gone"), other, other},
	} {
		server := program("plain")
		server.Dir = c.dir
		equal(t, open(t, only(server), c.workspace).call("s__where", "{}"), c.want)
	}
}

func TestMissingDirectoryFailsTheServer(t *testing.T) {
	gone := filepath.Join(t.TempDir(), "gone")
	inWorkspace, inOwnDir, namingWorkspace := program("plain"), program("plain"), program("plain")
	inOwnDir.Dir = gone
	namingWorkspace.Dir = t.TempDir()
	namingWorkspace.Env["ROOT"] = "${workspaceFolder}"
	for _, c := range []struct {
		server mcp.Server
		says   string
	}{{inWorkspace, "workspace"}, {inOwnDir, `"cwd"`}, {namingWorkspace, "workspace"}} {
		contains(t, open(t, only(c.server), gone).call("s__where", "{}"), `failed: cannot start MCP server "s"`, c.says, gone, "is missing")
	}
}

// A tool's Source is what a grant is bound to.
func TestSourceFollowsTheRealDirectory(t *testing.T) {
	first, second, link := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "link")
	sourceIn := func(server mcp.Server, workspace string) string {
		return must(open(t, only(server), workspace).Find(t.Context(), "s__echo")).Source
	}
	inFirst := sourceIn(program("plain"), first)
	equal(t, sourceIn(program("plain"), second) == inFirst, false)
	equal(t, sourceIn(program("noisy"), first) == inFirst, false)
	equal(t, os.Symlink(first, link), nil)
	equal(t, sourceIn(program("plain"), link), inFirst)

	// A call that was permitted in one directory does not reach a server that has restarted in another.
	s := open(t, only(program("plain")), link)
	permitted := must(s.Find(t.Context(), "s__where"))
	s.call("s__die", "{}")
	equal(t, os.Remove(link), nil)
	equal(t, os.Symlink(second, link), nil)
	_, err := permitted.Run(t.Context(), json.RawMessage("{}"))
	contains(t, fmt.Sprint(err), "another directory", "did not run")

	one, another := newRemote(t, remoteOptions{}).Server, newRemote(t, remoteOptions{}).Server
	equal(t, sourceIn(one, first), sourceIn(one, filepath.Join(first, "gone")))
	equal(t, sourceIn(one, first) == sourceIn(another, first), false)
}

func TestChildEnvironment(t *testing.T) {
	for _, name := range []string{"REFOLD_API_KEY", "REFOLD_HTTP_TOKEN", "REFOLD_STORE", "REFOLD_BASE_URL", "REFOLD_WEBHOOK", "REFOLD_WEBHOOK_SECRET", "PGPASSWORD"} {
		t.Setenv(name, "kept-from-children")
	}
	t.Setenv("INHERITED", "yes")
	workspace := realTempDir(t)
	server := program("plain")
	server.Env["ROOT"] = "${workspaceFolder}|${workspaceFolderBasename}"
	cfg := only(server)
	cfg.WithheldVariables = []string{"PGPASSWORD"}
	env := open(t, cfg, workspace).call("s__env", "{}")
	contains(t, env, "INHERITED=yes", "TOKEN="+serverToken, "ROOT="+workspace+"|"+filepath.Base(workspace))
	lacks(t, env, "kept-from-children")
}
