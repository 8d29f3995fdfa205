"""Video jobs, which outlive the request that created them.

The last stage of the video route owns a job, so that any gateway can serve it. That stage requests the frames
from the other stages and from itself, as a gateway would, and keeps the video on its own disk.

Modules, from the top layer down:

- `rpc`: handles a gateway's requests to create, list, download and delete jobs.
- `job_store`: the table of jobs, and its limits.
- `video_job`: runs one job, and keeps its result until it expires.
- `video_writer`: encodes frames and audio into files.
- `temp_dir`: the folder for those files.
"""
