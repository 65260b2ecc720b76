package client

import "encoding/json"

// Durability is what a host promises about its sessions. Only Durable promises anything.
type Durability uint8

// The profiles.
const (
	// Unrecognized is a profile that this package does not know. Assume that nothing survives the host.
	Unrecognized Durability = iota
	Ephemeral
	Durable
)

// readDurability looks only at the sessionDurability member, never at the
// capabilities. It is durable by default only if the member is missing, since
// hosts from before the member all were; a value that is merely unknown is not.
func readDurability(initializeResult json.RawMessage) (Durability, error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(initializeResult, &members); err != nil {
		return Unrecognized, err
	}
	raw, present := members["sessionDurability"]
	var value string
	_ = json.Unmarshal(raw, &value)
	switch {
	case !present, value == "durable":
		return Durable, nil
	case value == "ephemeral":
		return Ephemeral, nil
	}
	return Unrecognized, nil
}
