package stored

import (
	"context"
	"iter"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Descendants yields a session's children and theirs, each after its own children. Each is read when its turn comes.
func (v *View) Descendants(ctx context.Context) iter.Seq2[*View, error] {
	return func(yield func(*View, error) bool) {
		if _, err := v.source.yieldDescendants(ctx, v.Session, map[event.ID]bool{}, yield); err != nil {
			yield(nil, err)
		}
	}
}

// yieldDescendants reports whether more are wanted. Ids can be used again, so parents can form a circle, and those in visited are skipped.
func (s *Source) yieldDescendants(ctx context.Context, parent event.ID, visited map[event.ID]bool, yield func(*View, error) bool) (more bool, err error) {
	visited[parent] = true
	children, err := ChildrenOf(ctx, s.Catalog(), parent, s.describe)
	if err != nil {
		return false, err
	}
	for _, id := range children {
		if visited[id] {
			continue
		}
		// A parent is read before its children, so that each has come at least as far as its parent knows.
		child, err := s.Read(ctx, id)
		if is[*eventlog.NotFoundError](err) {
			continue
		}
		if err != nil {
			return false, err
		}
		if more, err := s.yieldDescendants(ctx, id, visited, yield); !more {
			return false, err
		}
		if !yield(child, nil) {
			return false, nil
		}
	}
	return true, nil
}

// ChildrenOf returns the sessions that a catalog lists under a parent. It fails if the store cannot say just now whether one is among them.
func ChildrenOf(ctx context.Context, catalog eventlog.Catalog, parent event.ID, describe eventlog.Describer) (children []event.ID, err error) {
	for row, err := range catalog.Find(ctx, eventlog.Query{Parent: parent, Exhaustive: true}, describe) {
		if err != nil {
			return nil, err
		}
		id := row.Session
		if row.Parent != parent { // The catalog has no row for it, and could not read it.
			if row, err = describe(ctx, id); is[*eventlog.StorageError](err) || is[*eventlog.LimitError](err) {
				return nil, err
			}
		}
		if row.Parent == parent {
			children = append(children, id)
		}
	}
	return children, nil
}

func (s *Source) describe(ctx context.Context, id event.ID) (eventlog.Listing, error) {
	view, err := s.Read(ctx, id)
	if err != nil {
		return eventlog.Listing{}, err
	}
	return *ListingOf(view), nil
}
