"""`omnistage generate`: an ordinary HTTP client that turns a file of prompts into a folder of outputs.

Modules, from the top layer down:

- `command`: the command itself.
- `batch`: runs the jobs, several at a time.
- `report`: the table of time and tokens by stage.
- `client`: lists a gateway's models, and sends it requests, with retries.
- `output_folder`: finds the jobs that are left to do, and writes their files.
- `jobs`: chooses the task, and builds and validates a request for each prompt.
- `flags`: reads the request settings from the command line.
- `prompts`: reads a file of prompts.
- `tasks`: the request and the response of each task, such as chat or speech.
"""
