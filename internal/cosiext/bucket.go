package cosiext

const (
	// ParamExpireAfterDays is the bucket parameter that makes a bucket unfit for backups.
	ParamExpireAfterDays = "expireAfterDays"
	// NoLimit is the value that lifts a limit, which lets an override undo the class's.
	NoLimit = "none"
)
