package testbed

// SSHKey is a valid public key with no comment. A test makes different key lines by
// adding comments to it.
const SSHKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
