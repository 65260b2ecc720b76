package host

// AtBirth is [View.AsCreated].
func (v *View) AtBirth() *View { return v.AsCreated() }
