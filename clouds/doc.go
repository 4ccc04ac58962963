// Package clouds has no code of its own. Each folder below it is the provider for one
// further cloud: alibaba, digitalocean, hetzner, oracle or tencent. A program that
// imports one of them links none of the others.
package clouds
