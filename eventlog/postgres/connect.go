package postgres

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// ErrURL reports a database URL that cannot be used. It quotes none of the URL, any part of which may be the password.
var ErrURL = errors.New("the database's URL is not valid: write it like postgres://USER:PASSWORD@HOST:5432/DATABASE?sslmode=require, " +
	"percent-encode any of @ / ? # % in the user and the password, and check its parameters and the files that they name")

const (
	// defaultMaxConns is the size of the pool that Connect makes for reads, unless the URL has pool_max_conns.
	defaultMaxConns = 4
	// maxWriteConns is the size of the pool that a store makes for its writes.
	maxWriteConns = 4
)

// Connect is [New] on a pool of the store's own, which its Close closes. What
// the URL leaves out comes from libpq's variables and files, such as PGPASSWORD.
func Connect(ctx context.Context, databaseURL string, opts Options) (*Store, error) {
	config, err := parseURL(databaseURL)
	if err != nil {
		return nil, err
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	s, err := New(pool, opts)
	if err != nil {
		pool.Close()
		return nil, err
	}
	s.ownsPool = true
	return s, nil
}

func parseURL(text string) (*pgxpool.Config, error) {
	scheme, rest, ok := strings.Cut(strings.TrimSpace(text), "://")
	scheme = strings.ToLower(scheme)
	if !ok || (scheme != "postgres" && scheme != "postgresql") || hasStrayAt(rest) {
		return nil, ErrURL
	}
	config, err := pgxpool.ParseConfig(scheme + "://" + rest)
	if err != nil {
		return nil, ErrURL
	}
	if !strings.Contains(rest, "pool_max_conns=") {
		config.MaxConns = defaultMaxConns
	}
	limitWaits(config)
	if config.ConnConfig.RuntimeParams["application_name"] == "" {
		config.ConnConfig.RuntimeParams["application_name"] = "refold"
	}
	return config, nil
}

// limitWaits replaces the driver's own limits, which would let connections to a server that has vanished fill a pool for minutes.
func limitWaits(config *pgxpool.Config) {
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, minFirstConnectTime)
	config.PingTimeout = cmp.Or(config.PingTimeout, time.Second)
}

// configForWrites returns the settings of a pool that connects as another does, and
// whose connections note when a commit stops waiting for the standby.
func configForWrites(other *pgxpool.Pool) *pgxpool.Config {
	config := other.Config()
	config.MinConns = 0
	config.MinIdleConns = 0
	config.MaxConns = maxWriteConns
	limitWaits(config)
	othersHandler := config.ConnConfig.OnNotice
	config.ConnConfig.OnNotice = func(connection *pgconn.PgConn, notice *pgconn.Notice) {
		noteCancelledWait(connection, notice)
		if othersHandler != nil {
			othersHandler(connection, notice)
		}
	}
	return config
}

// hasStrayAt reports an "@" that is not the one before the host. It is the mark of a password
// that was not percent-encoded, part of which would pass for a host or a database, and be shown.
func hasStrayAt(afterScheme string) bool {
	credentials, rest, found := strings.Cut(afterScheme, "@")
	return found && (strings.ContainsAny(credentials, "/?#") || strings.Contains(rest, "@"))
}

// urlWithoutCredentials returns a URL that names the database and holds no credentials.
func urlWithoutCredentials(config *pgx.ConnConfig) string {
	port := strconv.Itoa(int(config.Port))
	location := url.URL{Scheme: "postgres", Host: net.JoinHostPort(config.Host, port), Path: "/" + config.Database}
	isSocketDir := strings.HasPrefix(config.Host, "/")
	if isSocketDir {
		location.Host = ""
		location.RawQuery = url.Values{"host": {config.Host}, "port": {port}}.Encode()
	}
	return location.String()
}

// closePool closes a pool, and does not wait long for connections to a server that has stopped answering.
func closePool(pool *pgxpool.Pool) {
	closed := make(chan struct{})
	go func() {
		pool.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(time.Second):
	}
}
