package mcp

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const (
	workspaceVariable     = "${workspaceFolder}"
	workspaceNameVariable = "${workspaceFolderBasename}"
)

// dependsOnWorkspace reports whether the server runs in a session's workspace, or is told of it.
func (s Server) dependsOnWorkspace() bool {
	depends := s.Command != "" && s.Dir == ""
	s.mapTexts(func(text string) string {
		depends = depends || strings.Contains(text, workspaceVariable) || strings.Contains(text, workspaceNameVariable)
		return text
	})
	return depends
}

// inWorkspace returns the server as a session runs it: the workspace variables
// are replaced, and a program's Dir is the real path of a directory that exists.
func (s Server) inWorkspace(workspace string) (Server, error) {
	root, err := realDirectory("the session's workspace", cmp.Or(workspace, "."))
	if err != nil && s.dependsOnWorkspace() {
		return Server{}, err
	}
	s = s.mapTexts(strings.NewReplacer(workspaceVariable, root, workspaceNameVariable, filepath.Base(root)).Replace)
	if s.Command == "" {
		return s, nil
	}
	dir, err := realDirectory(`its "cwd"`, cmp.Or(s.Dir, root))
	s.Dir = dir
	return s, err
}

// directoryError reports that a server has nowhere to run.
type directoryError struct {
	role, path string
}

func (e *directoryError) Error() string {
	return fmt.Sprintf("%s, %q, is missing or is not a directory: restore it, or use another", e.role, e.path)
}

// realDirectory returns the absolute path of a directory, with no symbolic link in it.
func realDirectory(role, path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", &directoryError{role, path}
	}
	resolved, err := filepath.EvalSymlinks(absolute)
	if err != nil {
		return "", &directoryError{role, absolute}
	}
	if info, err := os.Stat(resolved); err != nil || !info.IsDir() {
		return "", &directoryError{role, absolute}
	}
	return resolved, nil
}

// identity says what a server from [Server.inWorkspace] runs and where, so that a grant
// passes to no other program or directory. It is a digest because it is logged.
func (s Server) identity() string {
	parts := append([]string{s.URL, s.Dir, s.Command}, s.Args...)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}
