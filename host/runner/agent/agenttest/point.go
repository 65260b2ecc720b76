package agenttest

import "fmt"

// Point is a moment at which a [Host] can crash.
type Point struct {
	moment  moment
	tool    string
	commits int
}

type moment int

const (
	beforeModel moment = iota + 1
	afterModel
	beforeTool
	afterTool
	afterCommit
)

// BeforeModel is the start of the next model call.
func BeforeModel() Point { return Point{moment: beforeModel} }

// AfterModel is the end of the next model call: its reply has been streamed, and is not stored.
func AfterModel() Point { return Point{moment: afterModel} }

// BeforeTool is the start of the next call of a tool: its permission is stored, and it has not run.
// The next host cannot tell this from [AfterTool].
func BeforeTool(name string) Point { return Point{moment: beforeTool, tool: name} }

// AfterTool is the end of the next call of a tool: it has had its effect, and its result is not stored.
func AfterTool(name string) Point { return Point{moment: afterTool, tool: name} }

// AfterCommit is the moment when n more commits are stored, in any sessions, and
// nobody has been told of the last. A loop over n tries a crash after every write.
func AfterCommit(n int) Point { return Point{moment: afterCommit, commits: n} }

// String describes the point, for a test's name or message.
func (p Point) String() string {
	switch p.moment {
	case beforeModel:
		return "before a model call"
	case afterModel:
		return "after a model call"
	case beforeTool:
		return "before the tool " + p.tool
	case afterTool:
		return "after the tool " + p.tool
	case afterCommit:
		return fmt.Sprintf("after commit %d", p.commits)
	}
	return "at no point"
}
