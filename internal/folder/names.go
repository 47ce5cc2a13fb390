package folder

// The names in a store's folder. Files of any other name are left alone.
const (
	ManifestName  = "shale.manifest"
	LockName      = "shale.lock"
	ReserveName   = "shale.reserve"
	segmentSuffix = ".seg"
	// A file has DraftSuffix until it is whole.
	DraftSuffix = ".new"
	// StableName is the wide cell in which a Raft log keeps its term and vote.
	StableName = "shale.stable"
	// UnfinishedName is the folder in which a backup, a load or a repair puts a store together.
	// Nothing opens the store while it is there. A repair's holds ReportName.
	UnfinishedName = "shale.unfinished"
	ReportName     = "report.json"
)
