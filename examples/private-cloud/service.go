package main

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// newService returns Nimbus's side of the protocol, with a reclaim pending.
func newService() http.Handler {
	const sessionLife = 10 * time.Minute
	var (
		mu       sync.Mutex
		sessions = make(map[string]time.Time) // each token's expiry
	)
	mux := http.NewServeMux()
	mux.HandleFunc("POST /nimbus/v1/session", func(w http.ResponseWriter, _ *http.Request) {
		token := rand.Text()
		mu.Lock()
		sessions[token] = time.Now().Add(sessionLife)
		mu.Unlock()
		fmt.Fprintf(w, `{"token": %q, "seconds": %.0f}`, token, sessionLife.Seconds())
	})
	serve := func(path, document string) {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			expiry := sessions[r.Header.Get("Nimbus-Session")]
			mu.Unlock()
			if !time.Now().Before(expiry) {
				http.Error(w, "no valid session", http.StatusUnauthorized)
				return
			}
			fmt.Fprint(w, document)
		})
	}
	serve("/nimbus/v1/machine", `{"id": "vm-42", "name": "web-1", "size": "large", "hall": "b", "addresses": ["10.8.0.42"]}`)
	serve("/nimbus/v1/notices", fmt.Sprintf(`{"notices": [{"id": "n-7", "action": "reclaim", "at": %q}]}`,
		time.Now().Add(5*time.Minute).Format(time.RFC3339)))
	return mux
}
