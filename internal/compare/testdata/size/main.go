// Size is built only to be measured. Each build tag adds one client, used for an
// identity and a credential as far as it has them.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"os"
)

// enabled is never set, so the clients are linked and cannot be called.
var enabled bool

var uses []func(context.Context)

func main() {
	if !enabled {
		return
	}
	// The base is what most services have already: HTTP, JSON and a structured log.
	resp, err := http.Get("http://127.0.0.1:0")
	if err == nil {
		var doc any
		fmt.Println(json.NewDecoder(resp.Body).Decode(&doc), json.NewEncoder(os.Stdout).Encode(doc))
	}
	slog.New(slog.NewJSONHandler(os.Stderr, nil)).Info("fetched", "err", err)
	for _, use := range uses {
		use(context.Background())
	}
}
