package main

import (
	"context"
	"database/sql"
	"errors"
	"iter"
	"slices"
	"sync"

	adkagent "google.golang.org/adk/v2/agent"
	"google.golang.org/adk/v2/agent/llmagent"
	"google.golang.org/adk/v2/model"
	"google.golang.org/adk/v2/runner"
	adksession "google.golang.org/adk/v2/session"
	"google.golang.org/adk/v2/session/database"
	"google.golang.org/adk/v2/tool"
	"google.golang.org/adk/v2/tool/functiontool"
	"google.golang.org/genai"
	gormsqlite "gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/refold/refold/host"
)

const adkApp, adkUser = "support", "customer"

// adkAgent is an LLM agent of adk-go on its database session service. Its default service keeps nothing on disk.
type adkAgent struct {
	db       *sql.DB
	sessions adksession.Service
	runner   *runner.Runner
	running  sync.RWMutex // held for reading by each run
}

// adkResult is the tool's result, which adk-go requires to be an object.
type adkResult struct {
	Text string `json:"text"`
}

func openADK(dir string, s *script) (agentRuntime, error) {
	db, err := openSyncedSQLite(dir)
	if err != nil {
		return nil, err
	}
	a := &adkAgent{db: db}
	if err := a.build(s); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return a, nil
}

// newADKSessions returns the database session service on db, which dialector must be connected to.
func newADKSessions(db *sql.DB, dialector gorm.Dialector) (adksession.Service, error) {
	sessions, err := database.NewSessionService(dialector, &gorm.Config{Logger: logger.Discard})
	if err != nil {
		return nil, err
	}
	if err := database.AutoMigrate(sessions); err != nil {
		return nil, err
	}
	// The service reads a session's events at each turn, and without this index it would scan those of all sessions.
	_, err = db.Exec(`CREATE INDEX IF NOT EXISTS events_by_session ON events (app_name, user_id, session_id, timestamp)`)
	return sessions, err
}

func (a *adkAgent) build(s *script) (err error) {
	a.sessions, err = newADKSessions(a.db, gormsqlite.New(gormsqlite.Config{Conn: a.db}))
	if err != nil {
		return err
	}
	refund, err := functiontool.New(functiontool.Config{Name: toolName, Description: toolPurpose},
		func(adkagent.Context, toolArgs) (adkResult, error) {
			text, err := s.runTool()
			return adkResult{text}, err
		})
	if err != nil {
		return err
	}
	support, err := llmagent.New(llmagent.Config{Name: adkApp, Model: adkModel{s}, Tools: []tool.Tool{refund}})
	if err != nil {
		return err
	}
	a.runner, err = runner.New(runner.Config{AppName: adkApp, Agent: support, SessionService: a.sessions})
	return err
}

func (a *adkAgent) newSession(session host.ID) error {
	_, err := a.sessions.Create(context.Background(), &adksession.CreateRequest{AppName: adkApp, UserID: adkUser, SessionID: session.String()})
	return err
}

// runTurn cannot pass the turn's id on, since a run takes none.
func (a *adkAgent) runTurn(session, _ host.ID) (answer string, err error) {
	a.running.RLock()
	defer a.running.RUnlock()
	message := genai.NewContentFromText(prompt, genai.RoleUser)
	for event, err := range a.runner.Run(context.Background(), adkUser, session.String(), message, adkagent.RunConfig{}) {
		if err != nil {
			return "", err
		}
		answer += modelText(event)
	}
	return answer, nil
}

// answerOf returns all that the model has said in the session, so it suits a session of one turn.
func (a *adkAgent) answerOf(session, _ host.ID) (answer string, err error) {
	stored, err := a.sessions.Get(context.Background(), &adksession.GetRequest{AppName: adkApp, UserID: adkUser, SessionID: session.String()})
	if err != nil {
		return "", err
	}
	for event := range stored.Session.Events().All() {
		answer += modelText(event)
	}
	return answer, nil
}

func modelText(event *adksession.Event) string {
	if event.Content == nil || event.Content.Role != genai.RoleModel || len(event.Content.Parts) == 0 {
		return ""
	}
	return event.Content.Parts[0].Text
}

// Close waits for the runs under way, as a service's HTTP server would.
func (a *adkAgent) Close() error {
	a.running.Lock()
	defer a.running.Unlock()
	return a.db.Close()
}

// adkModel is the script as a [model.LLM].
type adkModel struct{ script *script }

func (adkModel) Name() string { return "instant" }

func (m adkModel) GenerateContent(_ context.Context, request *model.LLMRequest, _ bool) iter.Seq2[*model.LLMResponse, error] {
	m.read(request.Contents)
	reply := genai.NewContentFromFunctionCall(toolName, map[string]any{"order": orderNumber}, genai.RoleModel)
	var results []*genai.FunctionResponse // of this turn, the last first
	for _, content := range slices.Backward(request.Contents) {
		if content.Parts[0].Text == prompt {
			break
		}
		if result := content.Parts[0].FunctionResponse; result != nil {
			results = append(results, result)
		}
	}
	if !callsTool(len(results), len(results) > 0 && results[0].Response["error"] != nil) {
		reply = genai.NewContentFromText(m.script.answer(), genai.RoleModel)
	}
	return func(yield func(*model.LLMResponse, error) bool) { yield(&model.LLMResponse{Content: reply}, nil) }
}

func (m adkModel) read(contents []*genai.Content) {
	bytes := 0
	for _, content := range contents {
		for _, part := range content.Parts {
			bytes += len(part.Text)
			if part.FunctionResponse != nil {
				text, _ := part.FunctionResponse.Response["text"].(string)
				bytes += len(text)
			}
		}
	}
	m.script.bytesRead.Add(int64(bytes))
}
