package imds

import "context"

// The client takes each of a provider's functions through the same steps, whatever it
// returns. This file converts between the provider's types and that untyped work.

// A readFunc is one of a provider's functions, or something that wraps one.
type readFunc[T any] func(context.Context, *Conn) (T, error)

// validated returns a read that passes each successful result through check. A nil
// read stays nil.
func validated[T, U any](read readFunc[T], check func(T) (U, error)) readFunc[U] {
	if read == nil {
		return nil
	}
	return func(ctx context.Context, conn *Conn) (checked U, _ error) {
		value, err := read(ctx, conn)
		if err != nil {
			return checked, err
		}
		return check(value)
	}
}

// asWork adapts one of a provider's functions, which may be nil, to call.work.
func asWork[T any](read readFunc[T]) readFunc[any] {
	return validated(read, func(value T) (any, error) { return value, nil })
}

// typed gives a call's result its type back.
func typed[T any](value any, err error) (T, error) {
	t, _ := value.(T)
	return t, err
}
