version: "2"

run:
  tests: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usetesting
  settings:
    errcheck:
      # Read-only handles, and writers that keep their error until they are flushed.
      exclude-functions:
        - (*os.File).Close
        - (*github.com/gofrs/flock.Flock).Close
        - (*net/http.Server).Close
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
          arguments: [disable-checks-on-methods]
        - name: package-comments
        - name: error-strings
        - name: receiver-naming
        - name: unreachable-code
        - name: var-naming
    # Imports point one way: cmd → an adapter → host → projections → fold → eventlog/event, and host → eventlog.
    depguard:
      rules:
        pure:
          list-mode: strict
          files: ["**/fold/*.go", "**/projections/*.go", "!$test"]
          allow:
            - bytes$
            - cmp$
            - crypto/sha256$
            - encoding/binary$
            - encoding/json$
            - errors$
            - fmt$
            - maps$
            - math/big$
            - path$
            - reflect$
            - slices$
            - sort$
            - strconv$
            - strings$
            - unicode
            - github.com/santhosh-tekuri/jsonschema/v6$
            - github.com/refold/refold/eventlog/codec$
            - github.com/refold/refold/eventlog/event$
            - github.com/refold/refold/fold$
        event:
          list-mode: lax
          files: ["**/eventlog/event/*.go", "**/eventlog/codec/*.go", "!$test"]
          deny:
            - { pkg: os, desc: events do no I/O }
            - { pkg: net, desc: events do no I/O }
        eventlog:
          list-mode: lax
          files: ["**/eventlog/**", "!$test"]
          deny:
            - { pkg: github.com/refold/refold/fold, desc: a store knows no session rule }
            - { pkg: github.com/refold/refold/projections, desc: a store knows no session rule }
            - { pkg: github.com/refold/refold/host, desc: a store knows no host }
        host:
          list-mode: strict
          files: ["**/host/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/google/uuid$
            - github.com/refold/refold/eventlog$
            - github.com/refold/refold/eventlog/codec$
            - github.com/refold/refold/eventlog/event$
            - github.com/refold/refold/fold$
            - github.com/refold/refold/host/internal/
            - github.com/refold/refold/host/stored$
            - github.com/refold/refold/projections$
        # Within the host: host → follow → loop → stored, and host → search → stored.
        stored:
          list-mode: strict
          files: ["**/host/stored/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/refold/refold/eventlog$
            - github.com/refold/refold/eventlog/codec$
            - github.com/refold/refold/eventlog/event$
            - github.com/refold/refold/fold$
            - github.com/refold/refold/projections$
        below-host:
          list-mode: lax
          files: ["**/host/internal/{clock,follow,loop,relay,search}/*.go", "!$test"]
          deny:
            - { pkg: github.com/refold/refold/host$, desc: the parts of a host cannot see it }
        loop:
          list-mode: lax
          files: ["**/host/internal/loop/*.go", "!$test"]
          deny:
            - { pkg: github.com/refold/refold/host/internal/follow, desc: a loop knows only its own session }
            - { pkg: github.com/refold/refold/host/internal/relay, desc: a loop knows only its own session }
            - { pkg: github.com/refold/refold/host/internal/search, desc: a loop knows only its own session }
        search:
          list-mode: lax
          files: ["**/host/internal/search/*.go", "!$test"]
          deny:
            - { pkg: github.com/refold/refold/host/internal/follow, desc: a search only reads }
            - { pkg: github.com/refold/refold/host/internal/loop, desc: a search only reads }
        inspector:
          list-mode: strict
          files: ["**/host/inspect/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/dustin/go-humanize$
            - github.com/santhosh-tekuri/jsonschema/v6$
            - github.com/tidwall/gjson$
            - github.com/yuin/goldmark
            - golang.org/x/sync/errgroup$
            - github.com/refold/refold/eventlog$
            - github.com/refold/refold/eventlog/event$
            - github.com/refold/refold/fold$
            - github.com/refold/refold/host$
            - github.com/refold/refold/host/archive$
            - github.com/refold/refold/host/internal/adapter$
            - github.com/refold/refold/projections$
        adapter:
          list-mode: lax
          files: ["**/host/msp/**", "**/host/acp/**", "**/host/agui/**", "**/host/internal/**", "!$test"]
          deny:
            - { pkg: github.com/refold/refold/eventlog/disk, desc: the adapter knows no store }
            - { pkg: github.com/refold/refold/eventlog/ring, desc: the adapter knows no store }
            - { pkg: github.com/refold/refold/eventlog/postgres, desc: the adapter knows no store }
            - { pkg: github.com/refold/refold/host/runner, desc: the adapter knows no runner }
    forbidigo:
      forbid:
        - pattern: ^(fmt\.Print.*|print|println|.*\.Time\.Now|time\.(Now|Since|Until))$
          msg: fold and projections are pure
  exclusions:
    rules:
      - linters: [forbidigo]
        path-except: ^(fold|projections)/
      - linters: [errcheck]
        path: _test\.go
        source: ^\s*defer

formatters:
  enable: [gofmt]
