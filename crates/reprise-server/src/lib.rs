//! Internal to reprise: the HTTP server.
