package mcp_test

import (
	"bufio"
	"bytes"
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
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent/mcp"
)

const (
	programFlag = "mcp-server"
	serverToken = "token-of-the-server"
	bigNumber   = "9007199254740993"
)

var anyObject = json.RawMessage(`{"type":"object","maxProperties":` + bigNumber + `}`)

func saying(text string) *sdk.CallToolResult {
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}}
}

// newServer returns a server of the official SDK. It calls entered at the start of each tool call.
func newServer(entered func(tool string)) *sdk.Server {
	server := sdk.NewServer(&sdk.Implementation{Name: "test", Version: "1"}, &sdk.ServerOptions{PageSize: 4, Instructions: "Echo before you act."})
	add := func(name string, hints *sdk.ToolAnnotations, run sdk.ToolHandler) {
		server.AddTool(&sdk.Tool{Name: name, InputSchema: anyObject, Annotations: hints}, func(ctx context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			entered(name)
			return run(ctx, r)
		})
	}
	says := func(text func(*sdk.CallToolRequest) string) sdk.ToolHandler {
		return func(_ context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			return saying(text(r)), nil
		}
	}
	echo := says(func(r *sdk.CallToolRequest) string { return string(r.Params.Arguments) })
	add("echo", &sdk.ToolAnnotations{ReadOnlyHint: true}, echo)
	add("dotted.name", &sdk.ToolAnnotations{IdempotentHint: true}, echo)
	add("key", nil, says(func(r *sdk.CallToolRequest) string { return fmt.Sprint(r.Params.Meta["refold/idempotencyKey"]) }))
	add("pid", nil, says(func(*sdk.CallToolRequest) string { return strconv.Itoa(os.Getpid()) }))
	add("where", nil, says(func(*sdk.CallToolRequest) string { return must(os.Getwd()) }))
	add("env", nil, says(func(*sdk.CallToolRequest) string { return strings.Join(os.Environ(), "\n") }))
	add("result", nil, func(_ context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		var result sdk.CallToolResult
		var exact struct{ StructuredContent json.RawMessage }
		_ = json.Unmarshal(r.Params.Arguments, &result)
		_ = json.Unmarshal(r.Params.Arguments, &exact)
		if exact.StructuredContent != nil {
			result.StructuredContent = exact.StructuredContent
		}
		return &result, nil
	})
	add("refuse", nil, func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "not with " + serverToken}
	})
	add("stall", nil, func(ctx context.Context, _ *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})
	add("die", nil, func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		fmt.Fprintln(os.Stderr, "out of memory")
		os.Exit(1)
		return nil, nil
	})
	return server
}

// addGrow adds a tool that adds another, and that returns once the change is announced.
func addGrow(server *sdk.Server) {
	announced := make(chan struct{}, 8)
	server.AddTool(&sdk.Tool{Name: "grow", InputSchema: anyObject}, func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		server.AddTool(&sdk.Tool{Name: "grown", InputSchema: anyObject}, nil)
		<-announced
		return saying("grew"), nil
	})
	server.AddSendingMiddleware(func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, r sdk.Request) (sdk.Result, error) {
			if method == "notifications/tools/list_changed" {
				defer func() { announced <- struct{}{} }()
			}
			return next(ctx, method, r)
		}
	})
}

// program returns a stdio server, which is the test binary in one of the roles of [runProgram].
func program(role string) mcp.Server {
	return mcp.Server{
		Command: must(os.Executable()), Args: []string{programFlag, role}, ContentLength: role == "framed",
		Env: map[string]string{"TOKEN": serverToken, "GORACE": "atexit_sleep_ms=0"},
	}
}

// launched returns server as the child of a shell, as it would be under npx.
func launched(server mcp.Server) mcp.Server {
	server.Args = append([]string{"-c", `"$0" "$@"; exit`, server.Command}, server.Args...)
	server.Command = "sh"
	return server
}

func runProgram(role string) {
	server := newServer(func(string) {})
	var transport sdk.Transport = new(sdk.StdioTransport)
	if path := os.Getenv("STARTS"); path != "" {
		starts := must(os.OpenFile(path, os.O_APPEND|os.O_WRONLY, 0))
		must(starts.WriteString("."))
	}
	if name := os.Getenv("TOOL_FILE"); name != "" {
		server.AddTool(&sdk.Tool{Name: string(must(os.ReadFile(name))), InputSchema: anyObject}, nil)
	}
	switch role {
	case "fleeting":
		server.AddReceivingMiddleware(func(next sdk.MethodHandler) sdk.MethodHandler {
			return func(ctx context.Context, method string, r sdk.Request) (sdk.Result, error) {
				result, err := next(ctx, method, r)
				if list, ok := result.(*sdk.ListToolsResult); ok {
					list.TTLMs = 1
				}
				return result, err
			}
		})
	case "deaf":
		transport = &sdk.IOTransport{Reader: withoutCancellations(os.Stdin), Writer: os.Stdout}
		addWait(server)
	case "host":
		runHost()
	case "broken":
		fmt.Fprintln(os.Stderr, strings.Repeat("loading "+serverToken+"\n", 5000)+"no database at port 5432")
		os.Exit(7)
	case "mute":
		fmt.Fprintln(os.Stderr, "waiting for a login")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	case "endless":
		_, _ = os.Stdout.Write(make([]byte, 17<<20))
	case "stubborn":
		signal.Ignore(syscall.SIGTERM, syscall.SIGPIPE)
		defer time.Sleep(time.Minute) // until it is killed
	case "framed":
		fmt.Println("ready: at last")
		transport = &sdk.IOTransport{Reader: unframed(os.Stdin), Writer: framedWriter{os.Stdout}}
	case "noisy":
		transport = &sdk.IOTransport{Reader: os.Stdin, Writer: noisyWriter{os.Stdout}}
	case "growing":
		addGrow(server)
	}
	_ = server.Run(context.Background(), transport)
}

// runHost starts a server directly and another through a shell, prints their process ids, and waits to be killed.
func runHost() {
	ctx := context.Background()
	source := must(mcp.New(mcp.Config{Servers: mcp.Servers{"a": program("stubborn"), "b": launched(program("stubborn"))}}))
	s := &session{Toolset: must(source.Open(ctx, host.Binding{}))}
	fmt.Println(s.callUnder(ctx, "a__pid", "{}"), s.callUnder(ctx, "b__pid", "{}"))
	time.Sleep(time.Minute)
}

// addWait adds a tool that makes the file "began", and that returns once the file "release" exists.
func addWait(server *sdk.Server) {
	server.AddTool(&sdk.Tool{Name: "wait", InputSchema: anyObject}, func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		_ = os.WriteFile("began", nil, 0o600)
		for !exists("release") {
			time.Sleep(5 * time.Millisecond)
		}
		return saying("paid"), nil
	})
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// withoutCancellations drops each cancellation, as a server may, and makes the file "cancelled" for it.
func withoutCancellations(input io.Reader) io.ReadCloser {
	kept, w := io.Pipe()
	go func() {
		defer w.Close()
		for lines := bufio.NewScanner(input); lines.Scan(); {
			if strings.Contains(lines.Text(), "notifications/cancelled") {
				_ = os.WriteFile("cancelled", nil, 0o600)
				continue
			}
			fmt.Fprintln(w, lines.Text())
		}
	}()
	return kept
}

type noisyWriter struct{ io.WriteCloser }

func (w noisyWriter) Write(line []byte) (int, error) {
	_, err := fmt.Fprintf(w.WriteCloser, "ready\n\n{\"level\":\"info\",\"id\":1}\n[1]\n42\n{\"open\n\xff\n%s\r\n", bytes.TrimSpace(line))
	return len(line), err
}

type framedWriter struct{ io.WriteCloser }

func (w framedWriter) Write(line []byte) (int, error) {
	body := bytes.TrimSpace(line)
	_, err := fmt.Fprintf(w.WriteCloser, "content-length: %d\r\nContent-Type: application/json\r\n\r\n%s", len(body), body)
	return len(line), err
}

func unframed(framed io.Reader) io.ReadCloser {
	lines, w := io.Pipe()
	go func() {
		defer w.Close()
		r := textproto.NewReader(bufio.NewReader(framed))
		for {
			header, err := r.ReadMIMEHeader()
			if err != nil {
				return
			}
			must(io.CopyN(w, r.R, must(strconv.ParseInt(header.Get("Content-Length"), 10, 64))))
			must(io.WriteString(w, "\n"))
		}
	}()
	return lines
}

// remote is an HTTP server on loopback.
type remote struct {
	mcp.Server
	tools   *sdk.Server
	entered chan string
}

// remoteOptions are what a test changes about a remote server.
type remoteOptions struct {
	sdk.StreamableHTTPOptions
	sse bool
	// intercept sees each request and its body first, and reports whether it has answered.
	intercept func(w http.ResponseWriter, r *http.Request, body string) bool
}

func newRemote(t *testing.T, options remoteOptions) *remote {
	r := &remote{entered: make(chan string, 100)}
	r.tools = newServer(func(tool string) { r.entered <- tool })
	getServer := func(*http.Request) *sdk.Server { return r.tools }
	var handler http.Handler = sdk.NewStreamableHTTPHandler(getServer, &options.StreamableHTTPOptions)
	if options.sse {
		handler = sdk.NewSSEHandler(getServer, nil)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Authorization") != "Bearer "+serverToken {
			t.Error("a request lacks the configured header")
		}
		if request.Header.Get("Mcp-Session-Id") != "" && request.Header.Get("Mcp-Protocol-Version") == "" {
			t.Error("a request lacks the protocol version")
		}
		body, _ := io.ReadAll(request.Body)
		request.Body = io.NopCloser(bytes.NewReader(body))
		if options.intercept == nil || !options.intercept(w, request, string(body)) {
			handler.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(server.Close)
	t.Cleanup(r.forgetSessions)
	r.Server = mcp.Server{URL: server.URL + "/path-secret", Headers: map[string]string{"Authorization": "Bearer " + serverToken}}
	return r
}

// answering returns a server that gives every request to handler.
func answering(t *testing.T, handler http.HandlerFunc) mcp.Server {
	return newRemote(t, remoteOptions{intercept: func(w http.ResponseWriter, r *http.Request, _ string) bool {
		handler(w, r)
		return true
	}}).Server
}

func (r *remote) forgetSessions() {
	for session := range r.tools.Sessions() {
		_ = session.Close()
	}
}

func respond(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}
