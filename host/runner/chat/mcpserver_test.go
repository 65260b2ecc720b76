package chat_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/textproto"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/refold/refold/host/runner/chat"
)

const (
	childFlag   = "mcp-server"
	serverToken = "token-of-the-server"
	bigNumber   = "9007199254740993"
)

// newMCPServer calls entered at the start of each tool call.
func newMCPServer(entered func(tool string), options *mcp.ServerOptions) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "test", Version: "1"}, options)
	saying := func(text string) *mcp.CallToolResult {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
	}
	add := func(name string, run func(ctx context.Context, args json.RawMessage) (*mcp.CallToolResult, error)) {
		schema := json.RawMessage(`{"type":"object","maxProperties":` + bigNumber + `}`)
		server.AddTool(&mcp.Tool{Name: name, InputSchema: schema}, func(ctx context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			entered(name)
			return run(ctx, r.Params.Arguments)
		})
	}
	echo := func(_ context.Context, args json.RawMessage) (*mcp.CallToolResult, error) {
		return saying(string(args)), nil
	}
	add("echo", echo)
	add("dotted.name", echo)
	add("structured", func(_ context.Context, args json.RawMessage) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.ImageContent{MIMEType: "image/png", Data: []byte("png")}}, StructuredContent: args}, nil
	})
	add("fail", func(context.Context, json.RawMessage) (*mcp.CallToolResult, error) {
		result := saying("denied for " + serverToken)
		result.IsError = true
		return result, nil
	})
	add("refuse", func(context.Context, json.RawMessage) (*mcp.CallToolResult, error) {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "not with " + serverToken}
	})
	add("stall", func(ctx context.Context, _ json.RawMessage) (*mcp.CallToolResult, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})
	add("pid", func(context.Context, json.RawMessage) (*mcp.CallToolResult, error) {
		return saying(strconv.Itoa(os.Getpid())), nil
	})
	add("where", func(context.Context, json.RawMessage) (*mcp.CallToolResult, error) {
		return saying(fmt.Sprintf("%s key=%q token=%t", must(os.Getwd()), os.Getenv("REFOLD_API_KEY"), os.Getenv("TOKEN") == serverToken)), nil
	})
	add("die", func(context.Context, json.RawMessage) (*mcp.CallToolResult, error) {
		os.Exit(1)
		return nil, nil
	})
	return server
}

// serveChild is the test binary as a stdio server.
func serveChild(kind string) {
	server := newMCPServer(func(string) {}, nil)
	var transport mcp.Transport = new(mcp.StdioTransport)
	switch kind {
	case "broken":
		return
	case "mute":
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	case "stubborn":
		signal.Ignore(syscall.SIGTERM)
		defer time.Sleep(time.Minute) // until it is killed
	case "framed":
		transport = &mcp.IOTransport{Reader: unframed(os.Stdin), Writer: framing{os.Stdout}}
	case "growing":
		addGrow(server)
	}
	_ = server.Run(context.Background(), transport)
}

// addGrow adds a tool that adds another, and returns once the client knows.
func addGrow(server *mcp.Server) {
	announced := make(chan struct{}, 8)
	server.AddSendingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, r mcp.Request) (mcp.Result, error) {
			if method == "notifications/tools/list_changed" {
				defer func() { announced <- struct{}{} }()
			}
			return next(ctx, method, r)
		}
	})
	schema := json.RawMessage(`{"type":"object"}`)
	server.AddTool(&mcp.Tool{Name: "grow", InputSchema: schema}, func(ctx context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		server.AddTool(&mcp.Tool{Name: "grown", InputSchema: schema}, nil)
		<-announced
		return new(mcp.CallToolResult), r.Session.Ping(ctx, nil) // answered only after the notice is handled
	})
}

type framing struct{ io.WriteCloser }

func (f framing) Write(line []byte) (int, error) {
	body := strings.TrimSpace(string(line))
	_, err := fmt.Fprintf(f.WriteCloser, "content-length: %d\r\nContent-Type: application/json\r\n\r\n%s", len(body), body)
	return len(line), err
}

func unframed(framed io.Reader) io.ReadCloser {
	lines, w := io.Pipe()
	go func() {
		defer w.Close()
		for r := textproto.NewReader(bufio.NewReader(framed)); ; {
			header, err := r.ReadMIMEHeader()
			if err != nil {
				return
			}
			must(io.CopyN(w, r.R, must(strconv.ParseInt(header.Get("Content-Length"), 10, 64))))
		}
	}()
	return lines
}

func child(kind string) chat.Server {
	return chat.Server{
		Command: must(os.Executable()), Args: []string{childFlag, kind}, ContentLength: kind == "framed",
		Env: map[string]string{"TOKEN": serverToken, "GORACE": "atexit_sleep_ms=0"},
	}
}

// remote is a streamable HTTP server.
type remote struct {
	chat.Server
	mcp     *mcp.Server
	entered chan string
}

// newRemote puts gate, if there is one, in front of the server. A gate that answers by itself returns false.
func newRemote(t *testing.T, gate func(http.ResponseWriter, *http.Request) bool, options *mcp.StreamableHTTPOptions) *remote {
	r := &remote{entered: make(chan string, 100)}
	r.mcp = newMCPServer(func(tool string) { r.entered <- tool }, &mcp.ServerOptions{PageSize: 4})
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return r.mcp }, options)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Authorization") != "Bearer "+serverToken {
			t.Error("a request lacks the configured header")
		}
		if request.Header.Get("Mcp-Session-Id") != "" && request.Header.Get("Mcp-Protocol-Version") == "" {
			t.Error("a request lacks the protocol version")
		}
		if gate == nil || gate(w, request) {
			handler.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(server.Close)
	t.Cleanup(r.forgetSessions)
	r.Server = chat.Server{URL: server.URL + "/path-secret", Headers: map[string]string{"Authorization": "Bearer " + serverToken}}
	return r
}

func (r *remote) forgetSessions() {
	for session := range r.mcp.Sessions() {
		_ = session.Close()
	}
}
