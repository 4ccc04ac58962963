package imds

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// SSHKeys returns the machine's public keys, each as a valid line for an
// authorized_keys file. They are not cached. Having none is not an error. Invalid
// keys are left out, and if no other key remains the error is [ErrMalformed].
func (c *Client) SSHKeys(ctx context.Context) ([]string, error) {
	const op = "ssh_keys"
	return runUncached(ctx, c, op, func(ctx context.Context) ([]string, error) {
		var service readFunc[[]string]
		if c.provider.SSHKeys != nil {
			service = withPartwayCheck(c.readSSHKeys)
		}
		local := validated(c.provider.Local.SSHKeys, checkSSHKeys)
		keys, err := typed[[]string](c.askSources(ctx, c.newWaiter(ctx), c.newSources(op, asWork(service), asWork(local))))
		return slices.Clone(keys), err
	})
}

// readSSHKeys treats no keys as it does a 404, because that is what providers make of one.
func (c *Client) readSSHKeys(ctx context.Context, conn *Conn) ([]string, error) {
	keys, err := validated(c.provider.SSHKeys, checkSSHKeys)(ctx, conn)
	if err == nil && len(keys) == 0 || errors.Is(err, ErrNotFound) {
		err = cmp.Or(conn.checkForProxy(ctx), err)
	}
	return keys, err
}

// checkSSHKeys returns the valid key lines in the texts, each once. It skips other
// lines, as sshd does. If there are only such lines it fails, because "no keys"
// could lead a program to remove the keys that a machine has.
func checkSSHKeys(texts []string) ([]string, error) {
	var keys []string
	seen, invalid := make(map[string]bool), 0
	for line := range strings.Lines(strings.Join(texts, "\n")) {
		switch line = strings.TrimSpace(line); {
		case line == "" || line[0] == '#' || seen[line]:
		case isKeyLine(line):
			keys, seen[line] = append(keys, line), true
		default:
			invalid++
		}
	}
	if len(keys) == 0 && invalid > 0 {
		return nil, &Error{
			Err:  fmt.Errorf("%w: none of the machine's SSH keys is valid", ErrMalformed),
			Hint: "a key is one line, as in the .pub file that ssh-keygen writes",
		}
	}
	return keys, nil
}

// isKeyLine reports whether line has the form "[options] type base64 [comment]".
func isKeyLine(line string) bool {
	return !strings.ContainsAny(line, "\r\x00") && (startsWithKey(line) || startsWithKey(skipKeyOptions(line)))
}

// skipKeyOptions drops the line's first field, in which spaces may be quoted.
func skipKeyOptions(line string) string {
	quoted := false
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case strings.HasPrefix(line[i:], `\"`):
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && (c == ' ' || c == '\t'):
			return line[i:]
		}
	}
	return ""
}

// startsWithKey reports whether text starts with a key's type and the whole key.
// A key is a series of parts, each after its length, and the first is the type again.
func startsWithKey(text string) bool {
	fields := strings.FieldsFunc(text, func(c rune) bool { return c == ' ' || c == '\t' })
	if len(fields) < 2 {
		return false
	}
	keyType := fields[0]
	if keyType == "rsa-sha2-256" || keyType == "rsa-sha2-512" { // sshd takes these names for an RSA key.
		keyType = "ssh-rsa"
	}
	rest, err := base64.StdEncoding.DecodeString(fields[1])
	if err != nil {
		return false
	}
	parts := 0
	for ; len(rest) >= 4; parts++ {
		length, body := binary.BigEndian.Uint32(rest), rest[4:]
		if length == 0 || int64(length) > int64(len(body)) || parts == 0 && string(body[:length]) != keyType {
			return false
		}
		if rest = body[length:]; strings.HasSuffix(keyType, "-cert-v01@openssh.com") {
			return len(rest) > 0 // A certificate has numbers among its parts, so only its type is checked.
		}
	}
	return len(rest) == 0 && parts >= leastKeyParts(keyType)
}

func leastKeyParts(keyType string) int {
	switch {
	case keyType == "ssh-dss":
		return 5
	case keyType == "ssh-rsa", strings.HasPrefix(keyType, "ecdsa-"), strings.HasPrefix(keyType, "sk-"):
		return 3
	}
	return 2 // Ed25519, and any type that is newer than this code
}
