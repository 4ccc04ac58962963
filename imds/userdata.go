package imds

import (
	"context"
	"fmt"
)

// UserData returns the data given to the machine at launch, which may be
// compressed. It is not cached. If there is none, the error is [ErrNotFound].
func (c *Client) UserData(ctx context.Context) ([]byte, error) {
	check := func(data []byte) ([]byte, error) {
		if len(data) == 0 {
			return nil, fmt.Errorf("%w: the user data is empty", ErrNotFound)
		}
		return data, nil
	}
	return readImmutable(ctx, c, "user_data", withProof(c, withCheck(c.provider.UserData, check), isNotFound), withCheck(c.provider.Local.UserData, check))
}
