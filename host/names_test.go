package host_test

import (
	"bytes"
	"flag"
	"go/ast"
	"go/doc"
	"go/format"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the members that the comments of aliases list")

// aliasWithMembers matches an alias, and the end of its comment if that is a block of code.
var aliasWithMembers = regexp.MustCompile(`(?m)^(?:\t//\n(?:\t//\t.*\n|\t//\n)+)?(\t\w+(?:\[T any\])? = (\w+)\.(\w+).*\n)`)

// go doc shows nothing of the type behind an alias, so each alias's comment lists that type's members.
func TestTheCommentsOfAliasesListTheirMembers(t *testing.T) {
	packages := map[string]*doc.Package{
		"event": readPackage(t, "../eventlog/event"), "fold": readPackage(t, "../fold"),
		"projections": readPackage(t, "../projections"), "stored": readPackage(t, "stored"),
	}
	for _, path := range []string{"names.go", "names_commands.go", "names_events.go", "names_views.go"} {
		present, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		want := aliasWithMembers.ReplaceAllFunc(present, func(alias []byte) []byte {
			parts := aliasWithMembers.FindStringSubmatch(string(alias))
			return []byte(asComment(t, membersOf(packages[parts[2]], parts[3])) + parts[1])
		})
		if *update {
			err = os.WriteFile(path, want, 0o644)
		}
		if err != nil || !*update && !bytes.Equal(present, want) {
			t.Errorf("%s is out of date (%v): run go test ./host -run Aliases -update", path, err)
		}
	}
}

func readPackage(t *testing.T, dir string) *doc.Package {
	paths, _ := filepath.Glob(filepath.Join(dir, "*.go"))
	positions := token.NewFileSet()
	var files []*ast.File
	for _, path := range paths {
		file, err := parser.ParseFile(positions, path, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	documented, err := doc.NewFromFiles(positions, files, dir)
	if err != nil {
		t.Fatal(err)
	}
	return documented
}

// membersOf returns the source of a struct's exported fields, and for a View of its methods too.
func membersOf(in *doc.Package, name string) (source string) {
	i := slices.IndexFunc(in.Types, func(declared *doc.Type) bool { return declared.Name == name })
	if i < 0 {
		return ""
	}
	if fields, ok := in.Types[i].Decl.Specs[0].(*ast.TypeSpec).Type.(*ast.StructType); ok && fields.Fields.NumFields() > 0 {
		source = "type " + name + " struct {\n"
		for _, field := range fields.Fields.List {
			var names []string
			for _, name := range field.Names {
				names = append(names, name.Name)
			}
			source += strings.Join(names, ", ") + " " + types.ExprString(field.Type)
			if remark := strings.Join(strings.Fields(field.Doc.Text()+field.Comment.Text()), " "); remark != "" {
				source += " // " + in.Synopsis(remark)
			}
			source += "\n"
		}
		source += "}\n"
	}
	if name == "View" {
		for _, method := range in.Types[i].Methods {
			source += "\n// " + in.Synopsis(method.Doc) + "\nfunc (*View) " + method.Name + strings.TrimPrefix(types.ExprString(method.Decl.Type), "func") + "\n"
		}
	}
	return source
}

func asComment(t *testing.T, source string) (comment string) {
	formatted, err := format.Source([]byte(source))
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(formatted)) {
		comment += strings.TrimRight("\t//\t"+line, "\t\n") + "\n"
	}
	if comment != "" {
		comment = "\t//\n" + comment
	}
	return comment
}
