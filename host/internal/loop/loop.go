// Package loop runs one loaded session: its inbox, its commits, its jobs, its timers and its drain.
//
// One [Loop] owns each session's state. It takes all the tasks that are waiting, decides each in order, and
// stores their events as one commit. Nothing leaves before that commit is stored: first the answers, then the
// view events, then the runner's next work. It is a goroutine only while it has tasks, so an idle session costs none.
//
// A loop knows nothing of other sessions, or of what carries its work out. It reaches both through its [Owner].
package loop

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/clock"
	"github.com/refold/refold/host/internal/pace"
	"github.com/refold/refold/host/stored"
	"github.com/refold/refold/projections"
)

// Owner is the host's side of one loop. All but Answered are called from the loop, and must not wait for it.
type Owner interface {
	// Env returns the time and the host's settings, for the next commit.
	Env() fold.Env
	// Ancestors returns what the sessions above a child are doing now.
	Ancestors(child *fold.Header) (fold.Ancestors, error)
	// Prepare takes from state all that a job needs. The function that it returns is run in a goroutine of its own.
	Prepare(job *Job, state *fold.State) (run func())

	// Answered is told how a command was answered.
	Answered(method event.Method, replayed bool, err error, began time.Time)
	// Published is told of each round, after those who posted its tasks and the followers.
	Published(before, after *projections.Summary, events []event.Event)
	// Released is told that the lease is free, with the last summary that was published. Nobody else knows yet.
	// setback is nil unless a continuing turn was let go because the store could not be written.
	Released(last *projections.Summary, setback *Setback)
	// Closed is the last call. failure is nil unless why is Failed.
	Closed(why Ending, failure error)
}

// Setback is what is left of a continuing turn whose session could not be written.
type Setback struct {
	// Calls are the jobs of its tool calls. They have not been cancelled, and may be running still.
	Calls []*Job
}

// Ending is why a loop closed.
type Ending uint8

// The endings.
const (
	Unneeded Ending = iota // it was idle or waiting, or its next turn is for another host
	Asked                  // it was closed, drained or dropped
	Failed                 // its state may have been ahead of its log
)

// Group is what the loops of one host share.
type Group struct {
	ctx         context.Context
	clock       clock.Clock
	logger      *slog.Logger
	durable     bool
	idleTimeout time.Duration

	limits      pace.Limits
	packer      event.Packer
	inboxBytes  atomic.Int64  // of the commands that wait in all sessions
	closingLogs chan struct{} // bounds how many sessions write their caches and close at once
}

// NewGroup returns a group whose sessions unload after idleTimeout, which is as in a host's Config.
// ctx is the parent of every job's context, and must never end.
func NewGroup(ctx context.Context, clock clock.Clock, logger *slog.Logger, durable bool, idleTimeout time.Duration) *Group {
	return &Group{
		ctx: ctx, clock: clock, logger: logger, durable: durable, idleTimeout: idleTimeout,
		closingLogs: make(chan struct{}, stored.Workers),
	}
}

// Loop is a loaded session. It is safe for concurrent use. Once it is closed, its methods return a [*NotLoadedError].
type Loop struct {
	group     *Group
	owner     Owner
	id        event.ID
	nonce     event.ID // see [fold.Env.Nonce]
	abilities eventlog.LogAbilities

	// ctx is the parent of every job's context. It ends when the session unloads or loses its lease.
	ctx       context.Context
	cancel    context.CancelFunc
	launched  chan error    // told when the work that the session was loaded with has been taken up
	unloaded  chan struct{} // closed once the lease is free
	leaving   atomic.Bool   // it has begun to unload
	lettingGo atomic.Bool   // it is unloading because its next turn is for another host
	users     users

	mu         sync.Mutex
	inbox      []task
	inboxBytes int  // of the commands that have not been answered
	looping    bool // a goroutine is running the loop

	// Only the loop changes these, and holds mu to do so. Others may read them under mu.
	summary  projections.Summary           // as of the last commit
	ancestor fold.Ancestor                 // as of the last commit
	drafts   map[event.ID]*strings.Builder // text streamed into open messages

	// The rest belongs to the loop.
	previous   projections.Summary // as of the commit before the last
	writer     *stored.Writer
	state      *fold.State // the writer's
	jobs       []*Job
	lingering  int // how many jobs do
	deadline   deadlineTimer
	holdBack   timer // runs while the record of a delivery waits for a commit
	context    contextCache
	draftText  func(item event.ID) string // is [fold.Env.Draft], made once
	runLater   func(func())               // is later, made once
	deltas     uint32                     // streamed since the last view event
	followers  []following
	recent     stored.Recent
	idle       idleTimers
	drain      drain
	continuing bool // [fold.State.HasContinuingWork] as of the last commit
	closed     bool
}

// New returns the loop of a session that has just been made or recovered. Until [Loop.Run] it only collects tasks, so
// that its opener can follow the session, or have a command decided, before any work starts. Then call [Loop.TakeUp].
func New(group *Group, owner Owner, writer *stored.Writer) *Loop {
	l := &Loop{
		group: group, owner: owner, id: writer.State.Header.Session, nonce: uuid.New(), abilities: writer.Log.Abilities(),
		launched: make(chan error, 1), unloaded: make(chan struct{}), looping: true, writer: writer, state: writer.State,
	}
	l.ctx, l.cancel = context.WithCancel(group.ctx)
	l.runLater = l.later
	l.draftText = func(item event.ID) string {
		if draft := l.drafts[item]; draft != nil {
			return draft.String()
		}
		return ""
	}
	l.setSummary(writer.Summary())
	l.continuing = l.state.HasContinuingWork()
	l.hold(0)
	return l
}

// TakeUp has the session start its work, after the tasks that it has been given so far.
func (l *Loop) TakeUp() {
	l.post(task{
		endsBatch: true,
		decide:    func(b *batch) { l.add(b, fold.TakeUp(l.state, b.env)) },
		done: func(err error) {
			l.launched <- err
			switch {
			case err != nil, l.state.Working():
			case l.state.Header.Turns == 0:
				l.restartIdleTimers() // Its first prompt is probably on its way.
			default:
				l.rest() // Many sessions are loaded only to be looked at, and should not hold a segment in memory for that.
			}
		},
	})
	if expiring := l.abilities.Expiring; expiring != nil {
		expiring.OnLeaseLost(l.leaseLost)
	}
}

// Run sets the loop going, and returns once the session has taken up its work and done the other tasks that it was given before.
func (l *Loop) Run() error {
	caughtUp := l.startOnLoop(func() {})
	go l.run()
	<-caughtUp //nolint:errcheck // Whatever fails this also fails the launch.
	return <-l.launched
}

// leaseLost closes the session. Its calls are cancelled at once, since the loop may be waiting for the store.
func (l *Loop) leaseLost(cause error) {
	l.later(func() { l.fail(nil, cause) })
	l.cancel()
}

// Advance has the session take whatever steps it can with no new input, as it may once its ancestors have changed.
func (l *Loop) Advance() {
	l.post(task{decide: func(b *batch) { l.add(b, fold.Launch(l.state, b.env)) }})
}

// Attach applies a second open. If that is accepted, then is called from the loop. Once begun, it is not called off.
func (l *Loop) Attach(open fold.Open, then func()) error {
	var refusal error
	done := make(chan error, 1)
	l.post(task{
		endsBatch: true,
		decide: func(b *batch) {
			var events []event.Event
			events, refusal = fold.Attach(l.state, open, b.env)
			l.add(b, events)
		},
		done: func(err error) {
			defer func() { done <- err }()
			if err == nil && refusal == nil {
				then()
			}
		},
	})
	if err := <-done; err != nil {
		return err
	}
	return refusal
}

// Summary describes the session as of its last commit.
func (l *Loop) Summary() projections.Summary {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.summary
}

// AsAncestor returns what the session's children must know of its last commit. It does not wait for the loop.
func (l *Loop) AsAncestor() fold.Ancestor {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ancestor
}

func (l *Loop) setSummary(summary projections.Summary) {
	ancestor := l.state.AsAncestor()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.summary, l.ancestor = summary, ancestor
}

// View returns the session as it is once the commands submitted so far are stored.
func (l *Loop) View(ctx context.Context) (*stored.View, error) {
	view := make(chan *stored.View, 1)
	if err := l.onLoop(ctx, func() { view <- l.view() }); err != nil {
		return nil, err
	}
	return <-view, nil
}

func (l *Loop) view() *stored.View {
	live := stored.Live{Deltas: l.deltas, Recent: l.recent}
	if len(l.drafts) > 0 {
		live.Drafts = map[event.ID]string{}
		for item, draft := range l.drafts {
			live.Drafts[item] = draft.String()
		}
	}
	return l.writer.View(live)
}
