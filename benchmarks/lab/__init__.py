"""Real servers, real clients and Debian's test tools, in namespaces that lead nowhere."""
