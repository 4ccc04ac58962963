package retry_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cloudmeta/cloudmeta/retry"
)

func ExampleDo() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()

	calls := 0
	answer, err := retry.Do(ctx, retry.Policy{MinDelay: time.Millisecond}, func(context.Context) (string, error) {
		if calls++; calls < 3 {
			return "", errors.New("not ready")
		}
		return "ready", nil
	})
	fmt.Println(answer, err, calls)
	// Output: ready <nil> 3
}

func ExampleAfter() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()

	// The wait would outlast the deadline, so Do returns at once.
	_, err := retry.Do(ctx, retry.Policy{}, func(context.Context) (string, error) {
		return "", retry.After(errors.New("too many requests"), time.Minute)
	})
	fmt.Println(err, errors.Is(err, context.DeadlineExceeded))
	// Output: too many requests false
}
