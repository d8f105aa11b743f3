# Three nodes on one machine, to try Tenure and to develop against it. docs/install.md has the commands.

x-tenure: &tenure
  image: tenure:0.1.0
  secrets: [tenure]
  environment:
    TENURE_SECRET_FILE: /run/secrets/tenure
  read_only: true
  cap_drop: [ALL]

x-node: &node
  <<: *tenure
  # Something has to reap the processes that outlive their parents.
  init: true
  restart: unless-stopped
  entrypoint:
    - sh
    - -c
    - tenure enroll --name "$$0" --host-id "$$0" --advertise "$$0" --peers a,b,c && exec tenure agent --runtime process

services:
  a:
    <<: *node
    command: [a]
    volumes: ["a:/var/lib/tenure"]
  b:
    <<: *node
    command: [b]
    volumes: ["b:/var/lib/tenure"]
  c:
    <<: *node
    command: [c]
    volumes: ["c:/var/lib/tenure"]
  # Run once, by name. `up` leaves it out.
  form:
    <<: *tenure
    profiles: [form]
    command: [form, --peers, "a,b,c"]

volumes: { a: {}, b: {}, c: {} }

secrets:
  tenure:
    file: ./secret
