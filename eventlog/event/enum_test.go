package event_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"strconv"
	"testing"

	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
)

// An import refuses a value that is not Valid, so a constant that Valid forgets would make exports unusable.
func TestEveryConstantOfAStringTypeIsValid(t *testing.T) {
	types := map[string]reflect.Type{}
	for _, value := range []codec.Enum{
		event.ItemType(""), event.Status(""), event.Role(""), event.Mode(""), event.ModeSource(""), event.Decision(""),
		event.PromptOutcome(""), event.Outcome(""), event.ErrorKind(""), event.Gate(""), event.Effect(""), event.ModelStop(""),
		event.WaitKind(""), event.Standing(""), event.Resolver(""),
	} {
		types[reflect.TypeOf(value).Name()] = reflect.TypeOf(value)
	}
	paths, _ := filepath.Glob("*.go")
	checked := 0
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			typeName, text, ok := typedString(node)
			if !ok {
				continue
			}
			checked++
			if typ := types[typeName]; typ == nil || !reflect.ValueOf(text).Convert(typ).Interface().(codec.Enum).Valid() {
				t.Errorf("%s(%q) is not valid, or its type is not listed here", typeName, text)
			}
		}
	}
	if checked < len(types) {
		t.Errorf("only %d constants were found", checked)
	}
}

// typedString reads a declaration of the form Name Type = "text".
func typedString(node ast.Node) (typeName, text string, ok bool) {
	spec, ok := node.(*ast.ValueSpec)
	if !ok || len(spec.Values) != 1 {
		return "", "", false
	}
	typ, named := spec.Type.(*ast.Ident)
	literal, isLiteral := spec.Values[0].(*ast.BasicLit)
	if !named || !isLiteral {
		return "", "", false
	}
	text, err := strconv.Unquote(literal.Value)
	return typ.Name, text, err == nil
}
