"""Learning MTVNet weights from scans."""
