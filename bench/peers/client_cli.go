package main

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/refold/refold/host"
)

// cliClient starts a process of refold for each use.
type cliClient struct {
	binary, home string
	storeFlags   []string
}

func (s *suite) connectCLI(_ *host.Host, at storage) (client, error) {
	if at.flags == nil {
		return nil, errors.ErrUnsupported
	}
	return cliClient{string(s.binary), s.dir, at.flags}, nil
}

func (c cliClient) output(stdin string, args ...string) (string, error) {
	return runCommand(c.binary, c.home, stdin, slices.Concat(args, c.storeFlags)...)
}

func (c cliClient) run(args ...string) error {
	_, err := c.output("", args...)
	return err
}

func (c cliClient) start(prompt string) (string, error) {
	output, err := c.output(prompt, "run", "--json")
	if err != nil {
		return "", err
	}
	var result struct{ SessionID string }
	err = json.Unmarshal([]byte(output), &result)
	return result.SessionID, err
}

func (c cliClient) history(session string) (int, error) {
	output, err := c.output("", "show", session)
	return strings.Count(output, marker), err
}

func (c cliClient) compact(session string) error {
	output, err := c.output("", "compact", "--json", session)
	if err != nil {
		return err
	}
	var result struct{ Compacted bool }
	if err := json.Unmarshal([]byte(output), &result); err != nil {
		return err
	}
	if !result.Compacted {
		return errors.New("nothing was compacted")
	}
	return nil
}

// approvedTurn is not measured, since the command line would need a model's endpoint, an MCP server and a terminal.
func (cliClient) approvedTurn(string, string) error { return errors.ErrUnsupported }

func (c cliClient) turn(session, prompt string) error {
	return c.run("run", "--session", session, prompt)
}
func (c cliClient) list() error                { return c.run("ls", "-n", strconv.Itoa(listPageSize)) }
func (c cliClient) fork(session string) error  { return c.run("fork", session) }
func (c cliClient) erase(session string) error { return c.run("rm", "--yes", session) }
func (cliClient) close() error                 { return nil }
