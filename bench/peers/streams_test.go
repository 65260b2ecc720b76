package main

import "testing"

// A server that dropped tokens, or sent a thread's history again, would not be doing the same work as the others.
func TestEachServerOnDiskStreamsWholeTurns(t *testing.T) {
	const tokens = 3
	s := &suite{dir: t.TempDir()}
	for _, server := range streamServers {
		if server.onPostgres {
			continue
		}
		err := s.withServer(server, nil, tokens, func(p *serverProcess) error {
			c := p.newChatter()
			if _, err := c.turn(tokens); err != nil {
				return err
			}
			_, err := c.turn(tokens)
			return err
		})
		if err != nil {
			t.Errorf("%s: %v", server.name, err)
		}
	}
}
