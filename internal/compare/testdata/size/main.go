// Size is built only to be measured. Each build tag adds one client, used for an
// identity and a credential as far as it has them.
package main

import (
	"context"
	"fmt"
	"net/http"
)

// enabled is never set, so the clients are linked and cannot be called.
var enabled bool

var uses []func(context.Context)

func main() {
	if !enabled {
		return
	}
	fmt.Println(http.Get("http://127.0.0.1:0"))
	for _, use := range uses {
		use(context.Background())
	}
}
