package agent

import (
	"github.com/refold/refold/eventlog/event"
)

// No tokenizer is at hand, so requests are measured in bytes, and the endpoint's
// own count for the last one says how many tokens those bytes take.
const (
	// bytesPerToken is typical of prose and code. No estimate assumes more.
	bytesPerToken = 4
	// messageOverheadBytes stands for the role and the markers that a chat template puts around a message.
	messageOverheadBytes = 32
	// imageBytes stands for an image of any size, since endpoints scale large ones down.
	imageBytes = 1600 * bytesPerToken
	// minCalibrationBytes of typical text are averaged into each count, since a small request is mostly the template's own tokens.
	minCalibrationBytes = 2048
	// minGuessedWindow keeps one odd overflow from teaching a window that no model has.
	minGuessedWindow = 2048

	// maxResultBytes is the most that a model is shown of one result.
	maxResultBytes = 64 << 10
	// minResultBytes leaves room for the note that says how much is missing.
	minResultBytes = 128
)

// meter estimates how much of a model's context window a request takes. It lasts
// for one step; what it has found goes into the log, and comes back with the next.
type meter struct {
	model   string
	window  int64 // in tokens; 0 if unknown
	learned bool  // an overflow taught the window, since nothing stated it

	// The last context that was measured took this many tokens and bytes.
	tokens, bytes int64
}

func newMeter(model string, statedWindow int64, last event.ContextUsage) *meter {
	m := &meter{model: model}
	if last.Model == model {
		m.tokens, m.bytes = last.Used, last.Bytes
		if last.Learned {
			m.window, m.learned = last.Window, true
		}
	}
	m.stateWindow(statedWindow)
	return m
}

// stateWindow takes a window that a setting or the endpoint has stated. Zero changes nothing.
func (m *meter) stateWindow(window int64) {
	if window > 0 {
		m.window, m.learned = window, false
	}
}

func (m *meter) usage() *event.ContextUsage {
	return &event.ContextUsage{Model: m.model, Used: m.tokens, Window: m.window, Bytes: m.bytes, Learned: m.learned}
}

// tokensPerByte returns how many tokens a byte of this session's text has taken so far.
func (m *meter) tokensPerByte() float64 {
	measured := float64(m.tokens+minCalibrationBytes/bytesPerToken) / float64(m.bytes+minCalibrationBytes)
	return min(max(measured, 1.0/bytesPerToken), 1)
}

// estimate returns the tokens of a request of that many bytes.
func (m *meter) estimate(bytes int64) int64 {
	tokens := int64(float64(bytes) * m.tokensPerByte())
	if m.bytes == 0 || bytes < m.bytes {
		return tokens
	}
	// The context has only grown, so the endpoint's count still holds for the older part.
	return max(tokens, m.tokens+int64(float64(bytes-m.bytes)*m.tokensPerByte()))
}

// exceedsStatedWindow reports whether a request of that many bytes overflows even at the lowest estimate.
// Such a request is not sent, because some servers would silently drop its start.
func (m *meter) exceedsStatedWindow(bytes int64) bool {
	return m.window > 0 && !m.learned && bytes/bytesPerToken > m.window
}

// wantsCompaction reports whether the request is near enough to the end of the window to summarise first.
func (m *meter) wantsCompaction(size requestSize, maxOutputTokens int) bool {
	if m.window == 0 {
		return false
	}
	reserve := max(m.window/5, min(int64(maxOutputTokens), m.window/2))
	tokens := m.estimate(size.total)
	if tokens > m.window && !m.learned {
		return size.history > 0
	}
	return tokens > m.window-reserve && m.isWorthCompacting(size)
}

// isWorthCompacting reports whether the history takes over a tenth of the window. Without this check,
// a session whose tools and prompt nearly fill the window would be summarised at every step.
func (m *meter) isWorthCompacting(size requestSize) bool {
	return float64(size.history)*m.tokensPerByte() > float64(m.window)/10
}

// hasGrownTo reports whether a request of that many bytes is larger than the last one that this model answered.
func (m *meter) hasGrownTo(bytes int64) bool { return bytes > m.bytes }

// isFilledBy reports whether a call used practically all of the window.
func (m *meter) isFilledBy(usage *event.Usage) bool {
	return m.window > 0 && usage != nil && usage.Input+usage.Output >= m.window-m.window/50
}

// resultLimit returns the most bytes that the model is shown of one result. It
// depends on the window alone, so that a result reads the same in every request.
func (m *meter) resultLimit() int {
	if m.window == 0 {
		return maxResultBytes
	}
	const bytesPerDenseToken = 3 // results are often JSON, logs or code
	return int(max(min(m.window/4*bytesPerDenseToken, maxResultBytes), minResultBytes))
}

// recordReply notes the size of the context after a call that succeeded.
func (m *meter) recordReply(requestBytes int64, answer answer) {
	bytes := requestBytes + messageOverheadBytes + int64(answer.textBytes)
	for _, call := range answer.Calls {
		bytes += callBytes(call)
	}
	if answer.Usage == nil || answer.Usage.Input <= 0 {
		m.recordEstimate(bytes)
		return
	}
	m.tokens = answer.Usage.Input + answer.Usage.Output
	m.bytes = bytes + answer.Usage.Reasoning*bytesPerToken
	if m.learned && m.tokens > m.window {
		m.window = m.tokens
	}
}

// recordEstimate notes the size of a context that no endpoint has counted.
func (m *meter) recordEstimate(bytes int64) {
	m.tokens, m.bytes = m.estimate(bytes), bytes
}

// recordOverflow notes that a request of that many bytes did not fit. namedWindow is the window that the error gave, or 0.
func (m *meter) recordOverflow(bytes, namedWindow int64) {
	if m.window > 0 && !m.learned {
		return
	}
	guess := max(m.estimate(bytes), minGuessedWindow)
	switch {
	case namedWindow > 0:
		m.window = namedWindow
	case m.window == 0 || guess < m.window:
		m.window = guess
	}
	m.learned = true
}

// requestSize is a request's size in bytes, and that of the parts that matter to a compaction.
type requestSize struct {
	total   int64
	prompt  int64 // the newest user messages, which a compaction keeps
	history int64 // the other messages, which a summary replaces
}

// historySize is the size in bytes of a history, as a model is shown it.
type historySize struct {
	total   int64
	prompts []int64 // of each user message, in order
}

func (h *historySize) add(message event.Message, resultLimit int) {
	bytes := messageBytes(message, resultLimit)
	h.total += bytes
	if message.Role == event.User {
		h.prompts = append(h.prompts, bytes)
	}
}

// measureRequest measures a request that was built from history, in which the model has yet to read newInputs messages.
func measureRequest(request *Request, history historySize, newInputs int) requestSize {
	size := requestSize{total: history.total + int64(len(request.System)) + messageOverheadBytes}
	for _, tool := range request.Tools {
		size.total += int64(len(tool.Name)+len(tool.Description)+len(tool.Schema)) + messageOverheadBytes
	}
	newest := min(max(1, newInputs), len(history.prompts))
	for _, bytes := range history.prompts[len(history.prompts)-newest:] {
		size.prompt += bytes
	}
	size.history = history.total - size.prompt
	return size
}

func messageBytes(message event.Message, resultLimit int) int64 {
	bytes := int64(messageOverheadBytes + len(message.Text) + len(message.Images)*imageBytes)
	for _, result := range message.Results {
		bytes += callBytes(result.Call) + int64(messageOverheadBytes+min(len(result.Output), resultLimit)+len(result.Images)*imageBytes)
	}
	return bytes
}

func callBytes(call event.Call) int64 {
	return int64(messageOverheadBytes + len(call.Tool) + len(call.Args))
}
