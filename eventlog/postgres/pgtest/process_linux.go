package pgtest

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"syscall"
)

// serverAttributes makes a server stop when the test's process dies, and run as a user that it accepts.
func serverAttributes() (*syscall.SysProcAttr, error) {
	credential, err := serverCredential()
	return &syscall.SysProcAttr{Credential: credential, Pdeathsig: syscall.SIGQUIT}, err
}

// serverCredential returns the user postgres for root, whom the servers refuse, and nil for anyone else.
func serverCredential() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		return nil, fmt.Errorf("the user postgres is %w (%w)", ErrNotInstalled, err)
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

func giveToServer(dir string) error {
	credential, err := serverCredential()
	if credential == nil || err != nil {
		return err
	}
	return os.Chown(dir, int(credential.Uid), int(credential.Gid))
}
