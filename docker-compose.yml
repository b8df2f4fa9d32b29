services:
  betahat:
    build: .
    init: true
    restart: unless-stopped
    stop_grace_period: 35s
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      BETAHAT_EXAMPLES: /opt/betahat/examples
      # The port is published on loopback only. Before publishing it wider, make a key and remove these two.
      BETAHAT_NO_AUTH: "true"
      BETAHAT_ALLOWED_HOSTS: localhost
    volumes:
      - data:/data
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:
