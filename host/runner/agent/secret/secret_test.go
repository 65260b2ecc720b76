package secret_test

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/refold/refold/host/runner/agent/secret"
)

const value = "made-up-Zq8"

func TestNamesAreJudgedByWholeWords(t *testing.T) {
	for _, name := range strings.Fields(`DB_PASS PGPASSWORD MYSQL_PWD GITHUB_PAT apiKey APIKey X-Api-Key NGROK_AUTHTOKEN client.secret Authorization TOKEN_2 AUTH_HEADER`) {
		if got := secret.Setting(name, value).Redact(value); got != "[redacted]" {
			t.Errorf("the value of %s became %q", name, got)
		}
	}
	for _, name := range strings.Fields(`MAX_TOKENS TOKENIZERS_PARALLELISM GIT_AUTHOR_NAME AUTHOR KEYBOARD MONKEY BYPASS PATH AUTH_MODE KEY_FILE PUBLIC_KEY SORT_KEY GIT_CONFIG_KEY_0 PWD`) {
		if got := secret.Setting(name, value).RedactFailure(value); got != value {
			t.Errorf("the value of %s became %q", name, got)
		}
	}
}

func TestShortAndPlainValuesAreSpared(t *testing.T) {
	for _, plain := range []string{
		"", "1", "4096", "86400000", "false", "ollama", "EMPTY", "lm-studio", "not-needed", "placeholder", "Bearer ollama",
		"/home/app/key.pem", "/home/user1/projects/storefront/credentials", `C:\keys\app.pem`, "~/.ssh/id_ed25519", "https://login.test/token",
	} {
		text := "before " + plain + " after"
		if got := secret.Join(secret.Values(plain), secret.Setting("API_KEY", plain)).RedactFailure(text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestRedact(t *testing.T) {
	const slashKey = "/k3yOfFortyLettersAndDigits0123456789abc"
	for _, c := range []struct {
		set        secret.Set
		text, want string
	}{
		{secret.Set{}, "text", "text"},
		{secret.Values(value, value+"-longer"), value + "-longer " + value, "[redacted] [redacted]"},
		{secret.Values("four-words-no-digit", slashKey), "four-words-no-digit " + slashKey, "[redacted] [redacted]"},
		{secret.Values(`a"b<c d&1`), `a\"b<c d&1 a\"b\u003cc d\u00261 a%22b%3Cc+d%261`, "[redacted] [redacted] [redacted]"},
		{secret.Setting("X-Custom", "Bearer "+value), "Bearer " + value, "Bearer [redacted]"},
		{secret.Setting("Authorization", "Basic bWU6bWFkZS11cC1acTg="), "bWU6bWFkZS11cC1acTg= " + value, "[redacted] [redacted]"},
		{secret.Setting("Cookie", "theme=dark; sid="+value), "dark " + value, "dark [redacted]"},
		{secret.Setting("HEADERS", `{"Authorization": "Bearer `+value+`"}`), value, "[redacted]"},
		{secret.Setting("BOT", "xoxb-00000000000000000000"), "xoxb-00000000000000000000", "[redacted]"},
		{secret.Setting("CHAT_WEBHOOK_URL", "https://a.test/services/0123456789abcdef"), "services/0123456789abcdef", "services/[redacted]"},
		{secret.Setting("DB", "host=database.test password='"+value+"'"), "database.test " + value, "database.test [redacted]"},
		{secret.Environment([]string{"DATABASE_URL=postgres://app:" + value + "@db.test/shop"}), "app:" + value + "@db.test", "app:[redacted]@db.test"},
		{secret.URL("postgres://app:p%40ss-Zq8-1@db.test"), "p@ss-Zq8-1 p%40ss-Zq8-1", "[redacted] [redacted]"},
		{secret.URL("postgres://postgres:postgres@db.test"), "postgres://postgres:postgres@db.test", "postgres://postgres:[redacted]@db.test"},
		{secret.URL("https://a.test/?version=2024-10-21&api_key=" + value), "2024-10-21 " + value, "2024-10-21 [redacted]"},
		{secret.URL("https://0123456789abcdef@a.test"), "0123456789abcdef", "[redacted]"},
		{
			secret.Arguments([]string{"--token", "one-" + value, "--api-key=two-" + value, "--header", "X-Key: three-" + value, "--no-auth", "--name", "shop-2024"}),
			"one-" + value + " two-" + value + " three-" + value + " shop-2024", "[redacted] [redacted] [redacted] shop-2024",
		},
	} {
		if got := c.set.Redact(c.text); got != c.want {
			t.Errorf("%q became %q, want %q", c.text, got, c.want)
		}
	}
}

func TestASettingThatLooksGeneratedIsKeptOutOfFailuresOnly(t *testing.T) {
	const generated = "f3a9c0de77b14e2a"
	for _, set := range []secret.Set{secret.Setting("PROJECT", generated), secret.URL("https://a.test/s/" + generated + "/mcp")} {
		if result, failure := set.Redact(generated), set.RedactFailure(generated); result != generated || failure != "[redacted]" {
			t.Errorf("a result has %q and a failure has %q", result, failure)
		}
	}
}

func TestQuoteLeavesNoPartOfASecret(t *testing.T) {
	got := secret.Values(value).Quote("a\n" + strings.Repeat(value, 500))
	if !strings.HasPrefix(got, "a [redacted]") || strings.Contains(got, "made") || len(got) > 1100 {
		t.Errorf("got %q", got)
	}
}

func TestExplainDropsTheLocation(t *testing.T) {
	err := &url.Error{Op: "Post", URL: "https://a.test/private", Err: errors.New("refused " + value)}
	if got := secret.Values(value).Explain(err); got != "refused [redacted]" {
		t.Errorf("got %q", got)
	}
}

func TestAPrintedSetShowsNothing(t *testing.T) {
	config := struct{ Secrets secret.Set }{secret.Values(value)}
	if got := fmt.Sprintf("%+v", config); strings.Contains(got, value) {
		t.Errorf("got %q", got)
	}
}
