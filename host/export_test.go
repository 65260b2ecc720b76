package host

import "github.com/refold/refold/fold"

// State shows tests the folded state behind a view.
func (v *View) State() *fold.State { return v.state }
