package bench

import "testing"

func BenchmarkAGUI(b *testing.B) { compareWithGoAPI(b, AGUI) }
