package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"time"

	adkagent "google.golang.org/adk/v2/agent"
	"google.golang.org/adk/v2/agent/llmagent"
	"google.golang.org/adk/v2/model/openaimodel"
	"google.golang.org/adk/v2/server/adkrest"
	adksession "google.golang.org/adk/v2/session"
	gormpostgres "gorm.io/driver/postgres"
	gormsqlite "gorm.io/driver/sqlite"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/agui"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/openai"
)

// streamServer is a service between a model and its clients. It is measured in a process of its own.
type streamServer struct {
	name       string
	onPostgres bool
	open       func(serverOrder) (http.Handler, error)
	newChatter func(client *http.Client, url string) chatter
}

// The OpenAI model of adk-go speaks only the Responses API, so Refold does too where it is compared with that.
var (
	plainProxy          = &streamServer{"a stateless proxy", false, newProxy, newAGUIChatter}
	syncingProxy        = &streamServer{"a proxy that only syncs", false, newSyncingProxy, newAGUIChatter}
	chatOnDisk          = &streamServer{"Refold on disk", false, refoldServer(openai.Chat), newAGUIChatter}
	chatOnPostgres      = &streamServer{"Refold on PostgreSQL", true, refoldServer(openai.Chat), newAGUIChatter}
	responsesOnDisk     = &streamServer{"Refold on disk, Responses API", false, refoldServer(openai.Responses), newAGUIChatter}
	responsesOnPostgres = &streamServer{"Refold on PostgreSQL, Responses API", true, refoldServer(openai.Responses), newAGUIChatter}
	adkOnDisk           = &streamServer{"adk-go on disk", false, newADKServer, newADKChatter}
	adkOnPostgres       = &streamServer{"adk-go on PostgreSQL", true, newADKServer, newADKChatter}

	streamServers = []*streamServer{plainProxy, syncingProxy, chatOnDisk, chatOnPostgres, responsesOnDisk, responsesOnPostgres, adkOnDisk, adkOnPostgres}
)

// refoldServer has default settings.
func refoldServer(model func(openai.Config) agent.Model) func(serverOrder) (http.Handler, error) {
	return func(order serverOrder) (http.Handler, error) {
		store, err := order.openStore()
		if err != nil {
			return nil, err
		}
		assistant := agent.Agent{Model: model(openai.Config{URL: order.ModelURL, Model: "paced"})}
		h, err := host.New(host.Config{Store: store, NewRunner: assistant.New})
		if err != nil {
			return nil, err
		}
		return agui.New(h, agui.Config{Labels: oneTenant})
	}
}

func (o serverOrder) openStore() (eventlog.Store, error) {
	if o.Database == "" {
		return disk.New(o.Dir, disk.Options{})
	}
	return postgres.Connect(context.Background(), o.Database, postgres.Options{})
}

// newADKServer returns the REST server of adk-go, with its own OpenAI model and its database session service.
func newADKServer(order serverOrder) (http.Handler, error) {
	sessions, err := order.openADKSessions()
	if err != nil {
		return nil, err
	}
	model, err := openaimodel.NewModel(context.Background(), "paced", &openaimodel.ClientConfig{APIKey: "none", BaseURL: order.ModelURL, HTTPClient: keepingClient()})
	if err != nil {
		return nil, err
	}
	support, err := llmagent.New(llmagent.Config{Name: adkApp, Model: model})
	if err != nil {
		return nil, err
	}
	return adkrest.NewServer(adkrest.ServerConfig{SessionService: sessions, AgentLoader: adkagent.NewSingleLoader(support), SSEWriteTimeout: time.Hour})
}

func (o serverOrder) openADKSessions() (adksession.Service, error) {
	if o.Database == "" {
		db, err := openSyncedSQLite(o.Dir)
		if err != nil {
			return nil, err
		}
		return newADKSessions(db, gormsqlite.New(gormsqlite.Config{Conn: db}))
	}
	db, err := sql.Open("pgx", o.Database)
	if err != nil {
		return nil, err
	}
	// Left to itself it opens a connection for each request, which soon passes the server's limit.
	db.SetMaxOpenConns(inserterConnections)
	db.SetMaxIdleConns(inserterConnections)
	return newADKSessions(db, gormpostgres.New(gormpostgres.Config{Conn: db}))
}

// serve prints the server's address, and serves until the process's input ends.
func (s *streamServer) serve(order serverOrder) error {
	handler, err := s.open(order)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() { exitOnError((&http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}).Serve(listener)) }()
	fmt.Println("http://" + listener.Addr().String())
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// serverProcess is a running [streamServer].
type serverProcess struct {
	server *streamServer
	url    string
	client *http.Client
	cmd    *exec.Cmd
	input  io.Closer
}

func startServer(server *streamServer, order serverOrder) (*serverProcess, error) {
	cmd, err := order.command(server.name)
	if err != nil {
		return nil, err
	}
	p := &serverProcess{server: server, client: keepingClient(), cmd: cmd}
	input, inputErr := p.cmd.StdinPipe()
	output, outputErr := p.cmd.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, p.cmd.Start()); err != nil {
		return nil, err
	}
	p.input = input
	if _, err := fmt.Fscanln(output, &p.url); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *serverProcess) newChatter() chatter { return p.server.newChatter(p.client, p.url) }

func (p *serverProcess) Close() error {
	p.client.CloseIdleConnections()
	return errors.Join(p.input.Close(), p.cmd.Wait())
}
