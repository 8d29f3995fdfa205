JSON = "application/json"
EVENT_STREAM = "text/event-stream"


MULTIPART = "multipart/form-data"
URLENCODED = "application/x-www-form-urlencoded"
